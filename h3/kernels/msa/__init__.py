"""The operations of one MiniMax-M3 layer. `fused` has them in Triton and `plain` has their torch versions.

All take consecutive rows of one sequence, and `start`, the first row's position, as a one-element tensor on the device.
No launch depends on its value, so a captured graph is right at any position. Rows past the cache's end are not stored,
and attend as if they stood at its last position.
"""
