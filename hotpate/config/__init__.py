"""Every option, declared once for Python, the command line and the reference. All are public."""
