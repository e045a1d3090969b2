"""The training-data audit: what does one kind of text do to a model?"""
