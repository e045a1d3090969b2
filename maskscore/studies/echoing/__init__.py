"""Echoes: how much of a story does a language model see coming?"""
