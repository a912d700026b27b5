# The types of GPU for `--gpu NAME`. Add your own to ~/.config/foldchunk/cards.yaml. Only the first two keys are required.
#   memory_gib                a little under the total that `foldchunk doctor` shows
#   capability                the compute capability, without its point
#   half_tflops, fp32_tflops  NVIDIA's published dense peaks in 16 bits and in fp32; by default an A100's
#   memory_gbs                the memory's bandwidth in GB/s; by default an A100's
#   link_gbs                  GB/s from other GPUs, in one direction; by default PCIe's
# Measured times reach an entry by its memory, by `pcie` in its name, and by the part of its name before the hyphen.
# The A100, H100, H200, B200 and V100 are SXM cards, joined by NVLink, unless their name says `pcie`.
# A PCIe link is taken at 25 GB/s in its fourth generation and 50 in its fifth, with no NVLink bridge.
a100-40gb: {memory_gib: 39.3, capability: 80, half_tflops: 312, fp32_tflops: 19.5, link_gbs: 300, memory_gbs: 1555}
a100-80gb: {memory_gib: 79.1, capability: 80, half_tflops: 312, fp32_tflops: 19.5, link_gbs: 300, memory_gbs: 2039}
h100-80gb: {memory_gib: 79.1, capability: 90, half_tflops: 989, fp32_tflops: 67, link_gbs: 450, memory_gbs: 3350}
a100-40gb-pcie: {memory_gib: 39.3, capability: 80, half_tflops: 312, fp32_tflops: 19.5, link_gbs: 25, memory_gbs: 1555}
a100-80gb-pcie: {memory_gib: 79.1, capability: 80, half_tflops: 312, fp32_tflops: 19.5, link_gbs: 25, memory_gbs: 1935}
h100-80gb-pcie: {memory_gib: 79.1, capability: 90, half_tflops: 756, fp32_tflops: 51, link_gbs: 50, memory_gbs: 2000}
h200-141gb: {memory_gib: 139.7, capability: 90, half_tflops: 989, fp32_tflops: 67, link_gbs: 450, memory_gbs: 4800}
b200-180gb: {memory_gib: 178.0, capability: 100, half_tflops: 2250, fp32_tflops: 75, link_gbs: 900, memory_gbs: 7700}
v100-16gb: {memory_gib: 15.7, capability: 70, half_tflops: 125, fp32_tflops: 15.7, link_gbs: 150, memory_gbs: 900}
v100-32gb: {memory_gib: 31.7, capability: 70, half_tflops: 125, fp32_tflops: 15.7, link_gbs: 150, memory_gbs: 900}
a4000-16gb: {memory_gib: 15.6, capability: 86, half_tflops: 77, fp32_tflops: 19.2, link_gbs: 25, memory_gbs: 448}
a10-24gb: {memory_gib: 21.9, capability: 86, half_tflops: 125, fp32_tflops: 31.2, link_gbs: 25, memory_gbs: 600}
l4-24gb: {memory_gib: 21.9, capability: 89, half_tflops: 121, fp32_tflops: 30.3, link_gbs: 25, memory_gbs: 300}
rtx3090-24gb: {memory_gib: 23.5, capability: 86, half_tflops: 71, fp32_tflops: 35.6, link_gbs: 25, memory_gbs: 936}
rtx4090-24gb: {memory_gib: 23.5, capability: 89, half_tflops: 165, fp32_tflops: 82.6, link_gbs: 25, memory_gbs: 1008}
a40-48gb: {memory_gib: 44.3, capability: 86, half_tflops: 150, fp32_tflops: 37.4, link_gbs: 25, memory_gbs: 696}
a6000-48gb: {memory_gib: 47.4, capability: 86, half_tflops: 155, fp32_tflops: 38.7, link_gbs: 25, memory_gbs: 768}
l40s-48gb: {memory_gib: 44.3, capability: 89, half_tflops: 362, fp32_tflops: 91.6, link_gbs: 25, memory_gbs: 864}
