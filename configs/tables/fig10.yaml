like: table3
title: "HP-Capsule, Fig. 10: the methods side by side on another data set"
