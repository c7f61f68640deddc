title: "HP-Capsule, Fig. 8: each part's importance for recognition"
about: A linear classifier names the person from the weighted capsules; its accuracy, in percent, is on held-out images of those people.
published_dataset: BP4D
columns:
  eye_parts: Weight of the eye parts
  best_other_part: Greatest weight of another part
  recognition: Accuracy
  recognition_chance: Chance
rows:
  - {name: HP-Capsule (ours), config: hpcapsule}
claims:
  - text: The regions with the eyes matter most
    rising: [[HP-Capsule (ours), best_other_part], [HP-Capsule (ours), eye_parts]]
figures: ["importance:importance"]
