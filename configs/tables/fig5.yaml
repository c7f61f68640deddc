like: fig7
title: "HP-Capsule, Fig. 5: subparts and their heat maps"
figures: ["part_figures:heat_maps"]
