"""A recipe for each public source of audio. `build.RECIPES` lists the data sets that they produce.

Recipes read data files from a pinned commit of a git clone, and run none of its code. Some sources state no licence, so
the data sets are for measurement only and must not be redistributed.
"""
