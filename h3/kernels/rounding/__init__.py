"""From a block's fused projection straight to the operands of 8-bit attention, with no bf16 Q, K or V in between.

The result is what QK norm and RoPE, then attention's quantise.py and `router.pool`, would give. Each block of 64 rows
is rounded by itself, so a rank can round its own rows and send those. It needs only `channels` from the others.
"""
