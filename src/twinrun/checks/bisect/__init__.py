"""Which controls, and no more, make a job repeatable?"""
