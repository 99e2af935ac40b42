"""`python -m benchmarks.read_lines ours|stock FILE` prints the number of lines, and their bytes."""

import sys

import apache_beam as beam

from benchmarks.baselines.stock_beam import on_all_cores
from pipeline.stages.transforms import ReadLines


def main(reader: str, path: str) -> None:
    stock = beam.io.ReadFromText(path, coder=beam.coders.BytesCoder())
    with beam.Pipeline(options=on_all_cores()) as pipeline:
        lengths = pipeline | (ReadLines(path) if reader == "ours" else stock) | beam.Map(len)
        totals = beam.combiners.SingleInputTupleCombineFn(beam.combiners.CountCombineFn(), sum)
        _ = lengths | beam.CombineGlobally(totals) | beam.Map(lambda both: print(list(both)))


if __name__ == "__main__":
    main(*sys.argv[1:])
