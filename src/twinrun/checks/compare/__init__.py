"""Did the saved tensors change?"""
