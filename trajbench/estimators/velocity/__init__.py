"""Methods that read how fast each gene changes from its spliced and unspliced RNA."""
