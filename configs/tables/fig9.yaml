like: table2
title: "HP-Capsule, Fig. 9: the methods side by side"
figures: ["part_figures:segmentations"]
