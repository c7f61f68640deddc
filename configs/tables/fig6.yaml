like: table1
title: "HP-Capsule, Fig. 6: parts with and without the VAF and the TPM"
figures: ["part_figures:segmentations"]
