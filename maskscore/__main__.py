from maskscore.cli import launch

launch()
