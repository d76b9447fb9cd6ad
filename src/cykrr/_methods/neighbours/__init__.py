"""Each prediction from an exact fit to the rows around its leaf, alone or on top of Nyström's.

A leaf's fit is made when a row first falls in it, by one thread, so a prediction does not depend on
the other rows that are asked with it.
"""
