"""The exact search for the best single split of a weighted classification.

`class_histogram` adds up each class's weight in each bin. From that, `splitting` scores the cuts between
bins, and bounds the score of the cuts inside each bin. It tries the rows of only the few bins whose bound
could win, in the order that `sorted_bins` keeps from one stump to the next.
"""
