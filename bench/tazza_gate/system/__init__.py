"""What any program needs: errors, git, scratch folders, files, locks, cores, progress, units and safe text."""
