"""Captures into other tools' formats.

Timeline viewers need the spans of a track to nest, so those that overlap go on further lanes. The
external id becomes the field `external`, or `hrrstream.external` if that is taken. A timeline
leaves out retirements, the fields of counters and links, and links whose ends are not exported.
Chrome's format also lacks readings that are not finite, and flows that point back in time.
"""
