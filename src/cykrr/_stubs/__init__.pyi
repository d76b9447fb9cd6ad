# The types of the compiled core: one file for each folder of cython/.
