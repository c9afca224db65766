"""hoplab: which way of communicating is fastest here, and why?"""
