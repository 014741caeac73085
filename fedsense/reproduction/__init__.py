"""`fedsense reproduce`: regenerates the figures and tables of both papers and of the docs, and checks their claims.

A target is a module that `registry.TARGETS` lists. It defines `reproduce(context)`, which returns a
`ReproductionResult`. A target that trains also defines `build_variants(context)`, so that its run configs can be
validated before any target starts.
"""
