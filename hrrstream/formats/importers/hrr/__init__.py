"""AMD's HIP Record & Replay.

A launch gives two marks, the call and its kernel. A call whose layout is not known keeps its bytes
in hex as `payload`. Names are best effort for versions 3 and 4, and for the few calls added since
version 7. A `pid-<pid>.prev-<n>` directory is an earlier run, and is imported only when it is
named. `blob_hash` is not checked against the content, and a missing blob counts as lost.
"""
