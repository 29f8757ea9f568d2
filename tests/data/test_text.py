"""Names, categories and labels cannot drive the terminal that shows them."""

import pandas as pd
import pytest

import ensemble_kit as ek


@pytest.mark.parametrize("cls", [ek.DecisionTreeClassifier, ek.DecisionStump])
def test_rules_show_control_characters_as_text(cls):
    X = pd.DataFrame({"té\x1b[2J": ["a\nb", "c\x9b31m"] * 10})
    rules = cls().fit(X, ["\x1b]0;x\x07", "\u202eok"] * 10).rules()
    assert sorted(rules.replace(" or missing", "").splitlines()) == [
        r"if té\x1b[2J in {a\nb}: \x1b]0;x\x07 (100%)",
        r"if té\x1b[2J in {c\x9b31m}: \u202eok (100%)",
    ]
