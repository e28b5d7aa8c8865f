"""Self-contained HTML pages: what a backtest's report and a sensor's share, and the latter."""
