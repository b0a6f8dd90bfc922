"""Hot loops over arrays, most of them compiled with numba."""
