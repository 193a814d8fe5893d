"""Does the job give the same numbers every time?"""
