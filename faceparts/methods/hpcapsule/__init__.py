"""HP-Capsule (Yu, Zhu, Zhang, Wang, Zhang and Lei, CVPR 2022).

With the paper open, read `network.py:CapsuleNetwork.forward` for the model and
`objective.py:CapsuleObjective.forward` for its losses. They and their components follow the paper,
and say where they depart from it. Our optional additions are in `extensions/`, `build.py` assembles
both from the settings, and `module.py` trains the result.

Shapes: B images of side S, K subparts, M parts, and templates of side T (the paper's H^s and W^s).
Positions and poses are in coordinates that run from -1 to 1 across an image and across a template.
"""
