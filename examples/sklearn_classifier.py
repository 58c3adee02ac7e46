"""A scikit-learn PATE classifier, moved over line by line. Each `was:` is the line it replaces."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import hotpate

TEACHERS, CLASSES, QUERIES = 250, 4, 200

x, y = make_classification(
    26_000, n_informative=8, n_classes=CLASSES, n_clusters_per_class=1, random_state=0
)
private_x, private_y = x[:25_000], y[:25_000]
public_x = x[25_000 : 25_000 + QUERIES]
test_x, test_y = x[25_000 + QUERIES :], y[25_000 + QUERIES :]

# Each row picks its teacher by itself. With slices, one more row would change many teachers.
# was: shards = np.array_split(np.arange(len(private_x)), TEACHERS)
owner = np.random.default_rng().integers(TEACHERS, size=len(private_x))
shards = [np.flatnonzero(owner == teacher) for teacher in range(TEACHERS)]

teachers = [LogisticRegression().fit(private_x[rows], private_y[rows]) for rows in shards]
probs = np.zeros((TEACHERS, QUERIES, CLASSES))
for row, teacher in zip(probs, teachers, strict=True):
    row[:, teacher.classes_] = teacher.predict_proba(public_x)

# Each query has one right label, so each teacher votes for its top class.
# was: counts = np.eye(CLASSES)[probs.argmax(axis=-1)].sum(axis=0)
counts = hotpate.count_votes(probs.argmax(axis=-1), CLASSES)

# was: labels = (counts + rng.normal(0, sigma, counts.shape)).argmax(axis=1)
aggregator = hotpate.Aggregator(
    "argmax", epsilon=4, teachers=TEACHERS, classes=CLASSES, max_attempts=QUERIES
)
labels = np.array(aggregator(counts))

answered = np.not_equal(labels, None)  # type: ignore[call-overload]
student = LogisticRegression(C=0.05).fit(public_x[answered], labels[answered].astype(int))
accuracy = student.score(test_x, test_y)
print(f"{answered.sum()} of {QUERIES} queries answered at ε = {aggregator.receipt['epsilon']:g}")
print(f"the student's accuracy: {accuracy:.0%}")
