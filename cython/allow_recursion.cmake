# Edits the generated file SOURCE. Before Cython 3.3, its integer conversions are both inline and
# recursive, and GCC rejects that once glue.h forces inlining.
file(READ ${SOURCE} code)
string(REGEX REPLACE "CYTHON_INLINE ([^(\n]* __Pyx_PyLong_As_)" "\\1" code "${code}")
file(WRITE ${SOURCE} "${code}")
