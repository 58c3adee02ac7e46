# %% [markdown]
# # From cold PATE to hot
#
# A classic Confident-GNMax script is moved to hotpate, and then made hot. Run this file with
# `python`, or a cell at a time in an editor that knows `# %%`. It writes `cold_to_hot.png`.
#
# The task is to suggest a dish to a customer. Each private row has an occasion and the dish that
# was ordered. Some occasions have one right dish, and others have many.

# %%
import matplotlib.pyplot as plt
import numpy as np

import hotpate

DISHES = ["soup", "salad", "pasta", "curry", "tacos", "sushi", "pizza", "stew"]  # public
TEACHERS, ROWS, QUERIES = 250, 400_000, 500
GOOD_DISHES = np.array([1, 2, 4, 8])  # at each occasion, the first so many are equally popular

rng = np.random.default_rng(0)
occasion = rng.integers(len(GOOD_DISHES), size=ROWS)
dish = rng.integers(GOOD_DISHES[occasion])
queries = np.arange(QUERIES) % len(GOOD_DISHES)  # public occasions

# Each row picks its teacher by itself, and a teacher predicts the shares in its own rows.
seen = np.full((TEACHERS, len(GOOD_DISHES), len(DISHES)), 0.01)
np.add.at(seen, (rng.integers(TEACHERS, size=ROWS), occasion, dish), 1)
probs = (seen / seen.sum(axis=-1, keepdims=True))[:, queries]  # [teachers, queries, classes]

# %% [markdown]
# ## The classic script
#
# Teachers vote apart. A query is answered if its top count passes a noisy threshold.

# %%
T, SIGMA_1, SIGMA_2 = 200, 50, 40

classic = []
for query in range(QUERIES):
    votes = rng.multinomial(1, probs[:, query]).sum(axis=0)
    if votes.max() + rng.normal(0, SIGMA_1) >= T:
        classic.append(DISHES[(votes + rng.normal(0, SIGMA_2, len(DISHES))).argmax()])
print(f"classic: {len(classic)} of {QUERIES} queries answered")

# %% [markdown]
# ## What those settings cost
#
# This ε holds whatever the votes are, even if every query is answered.

# %%
epsilon = hotpate.Aggregator.gnmax_epsilon(
    queries=QUERIES, threshold=T, test_sigma=SIGMA_1, sigma=SIGMA_2
)
print(f"ε = {epsilon:.2f}")

# %% [markdown]
# ## The same in hotpate, cold and then hot
#
# Only the sampler differs. Each run spends its own ε, so on real data you would make one.

# %%
samplers = {"cold": hotpate.IndependentSampler(), "hot": hotpate.CoordinatedSampler()}
labels, answered = {}, {}
for side, sampler in samplers.items():
    counts = sampler.histogram(probs)
    aggregator = hotpate.Aggregator(
        "gnmax",
        epsilon=epsilon,
        teachers=TEACHERS,
        classes=DISHES,
        threshold=T,
        test_sigma=SIGMA_1,
        sigma=SIGMA_2,
    )
    labels[side] = np.array(aggregator(counts), dtype=object)
    answered[side] = aggregator.receipt["yields"]
    print(f"{side}: {answered[side]} of {QUERIES} queries answered")

# %% [markdown]
# ## The paper's data-dependent ε
#
# Here it is for the hot votes. It comes from exact counts, so it is for your eyes alone.

# %%
print(aggregator.data_dependent_epsilon(counts))

# %% [markdown]
# ## Cold beside hot
#
# Cold teachers split their votes where several dishes are good, and the query goes unanswered.
# Hot teachers agree, and on another dish each time. The plot shows released answers only.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for side, shift, colour in [("cold", -0.2, "#1565c0"), ("hot", 0.2, "#d1410c")]:
    is_answered = np.array([label is not None for label in labels[side]])
    shares = [100 * is_answered[queries == kind].mean() for kind in range(len(GOOD_DISHES))]
    left.bar(np.arange(len(shares)) + shift, shares, 0.4, color=colour, label=side)
    suggested = [np.sum(labels[side][queries == len(GOOD_DISHES) - 1] == name) for name in DISHES]
    right.bar_label(right.bar(np.arange(len(DISHES)) + shift, suggested, 0.4, color=colour))
left.set(title="Queries answered", xlabel="good dishes at the occasion", ylabel="%", ylim=(0, 100))
left.set_xticks(range(len(GOOD_DISHES)), GOOD_DISHES)
right.set(title="Answers where all eight dishes are good", ylabel="answers", ymargin=0.1)
right.set_xticks(range(len(DISHES)), DISHES)
figure.suptitle(f"Confident-GNMax with {TEACHERS} teachers, at ε = {epsilon:.1f}")
figure.legend(loc="outside right center", frameon=False)
figure.savefig("cold_to_hot.png", dpi=120)
