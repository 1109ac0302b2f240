"""Our calls as torch ops, for autograd, compilers and tracers. Plain eager calls bypass them.

Each op takes its Packed and Quantized arguments apart, and puts them together again for the eager
call, which does the checking.
"""
