"""How `AutoEnsemble` finds its blend: the candidates, their cross-validation, and the choice of weights."""
