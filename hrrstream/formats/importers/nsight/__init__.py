"""The SQLite export of NVIDIA Nsight Systems.

Graphs and the tables for MPI follow the published schema only, and the real export of 2022.4 had no
GPU. Environments, the program's output and NVTX's colors are not kept.
"""
