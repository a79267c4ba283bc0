"""The `gpu` source: the health of the GPUs that a job uses.

Collectors on one host record each GPU once if they have the same job, or with none the same output.
Containers with networks of their own cannot see each other's claims, so each of them records it. A
process is noticed about a second after it starts to use a GPU, so a shorter use can be missed.
"""
