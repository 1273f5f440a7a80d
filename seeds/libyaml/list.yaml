name: kettle
parts:
  - lid
  - {spout: 1}
