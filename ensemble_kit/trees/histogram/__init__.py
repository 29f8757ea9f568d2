"""The split search for trees of limited size, as in boosting: whole histograms, kept and subtracted."""
