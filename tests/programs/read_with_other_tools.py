"""Prints what af-analysis and foldmetrics read in a result folder."""

import json
import sys

import af_analysis
import foldmetrics
from af_analysis import analysis

data = af_analysis.Data(sys.argv[1], verbose=False)
analysis.pdockq2(data)
metrics = foldmetrics.evaluate(sys.argv[1])
print(json.dumps([json.loads(table.to_json(orient="records", default_handler=str)) for table in (data.df, metrics)]))
