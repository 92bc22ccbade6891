"""Everything that is specific to stored models of format 1.

Their weights were trained on the features defined here, so no numerical result may change.
"""
