"""Find out which files of a folder are labels and images, and which belong together."""
