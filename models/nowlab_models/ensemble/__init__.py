"""What all lab-trained methods share: stacking, bias, intervals, lab checks and status."""
