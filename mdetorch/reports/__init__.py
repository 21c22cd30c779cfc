"""Presentation of metrics and detections: self-contained HTML reports, matplotlib charts and text summaries.

`text` needs neither matplotlib nor Jinja. The other modules import them, so import those only to write a report.
"""
