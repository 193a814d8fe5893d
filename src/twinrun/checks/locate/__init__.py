"""Name the first layer that is really wrong between two different builds.

Each build gives a `Recording`. `pairing` cuts the two into layers, `scoring` sets each layer's own
error against what rounding explains, `causes` says what differs, and `findings` sums up samples.
"""
