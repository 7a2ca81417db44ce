"""Train a small network on scikit-learn's breast cancer table, and read what it learned."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor, evaluate

data = load_breast_cancer(as_frame=True)
X, y = data.data, data.target_names[data.target]
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
network = make_pipeline(StandardScaler(), MLPClassifier((32, 16), max_iter=500, random_state=0))
network.fit(X_train, y_train)

pipe = make_pipeline(
    PredicateExtractor(network),
    DNFRuleLearner(random_state=0),
    DecisionTreeGrounder(max_clauses=3, max_length=2, random_state=0),
).fit(X_train)  # no y: explain the network's own predictions

print(pipe[-1].rules_)
print(f"\nThey agree with the network on {pipe.score(X_test):.1%} of held-out rows.\n")
shown = ["fidelity", "fidelity_low", "fidelity_high", "accuracy"]
print(evaluate(pipe, X_test, y_test)[shown].round(3).to_string())
