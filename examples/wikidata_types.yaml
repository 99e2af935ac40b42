# What kind of thing is a Wikidata item, from its English description alone?
#
#   shardmill preprocess --config examples/wikidata_types.yaml \
#     --input latest-all.json.bz2 --output out/types
#   shardmill train --data out/types --job-dir jobs/types
feature:
  - id
  - description:text=descriptions.en.value
  - type:category=claims.P31[0].mainsnak.datavalue.value."numeric-id"
where: type == 'item' && descriptions.en.value
label: type
max_classes: 10
