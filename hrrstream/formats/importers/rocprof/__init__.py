"""The files of AMD's profilers.

Only the kernels of rocprofv3's JSON were tested on a real file. Its `host_functions`, the agents'
caches and the symbols of kernels that never ran are not kept. Nor are rocpd's code objects and
process environments. Statistics and `agent_info` hold no events, so they cannot be imported alone.
"""
