"""Estimates the requests and tokens that a run sends to a host, from public or noisy values."""

from typing import NamedTuple

HOST_NOTICE = (
    "Whoever runs the host sees your private records in the prompts sent to it; "
    "the privacy guarantee covers only the output."
)
PROMPTS_PER_REQUEST = 1024  # on `hotpate serve`


class Traffic(NamedTuple):
    requests: int
    most_requests: int  # on a host that gives one sample a request
    tokens_sent: int  # in `requests`; a host's cache may make most of them cheaper
    tokens_received: int


def estimate_traffic(
    teachers: int, tokens: int, prompt_tokens: int, access: str, width: int
) -> Traffic:
    """For `tokens` tokens written by `teachers` each, and by the public prompt.

    `prompt_tokens` is a prompt's mean length, with the half of a record that follows it on average.
    """
    prompts = (teachers + 1) * tokens
    samples = width if access == "samples" else 1
    requests = prompts
    if access == "full":  # the public prompt, the teacher that carries the bias, and the others
        requests = (1 + min(teachers, 1) + -(-(teachers - 1) // PROMPTS_PER_REQUEST)) * tokens
    return Traffic(requests, requests * samples, prompts * prompt_tokens, prompts * samples)
