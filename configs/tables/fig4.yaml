like: table1
title: "HP-Capsule, Fig. 4: templates with and without the VAF"
figures: ["part_figures:templates"]
