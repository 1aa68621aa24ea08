# Write the made-up objects in tests/io/r_files, which all hold the same 12 genes x 6 cells.
#   Rscript scripts/write_r_fixtures.R tests/io/r_files
# Each part runs if its package is installed. The committed files are from SeuratObject 4.1.3 and 5.4.0,
# SingleCellExperiment 1.20.0, Biobase 2.58.0 and HDF5Array 1.26.0.

setwd(commandArgs(trailingOnly = TRUE)[1])
has <- function(package) suppressMessages(require(package, character.only = TRUE, quietly = TRUE))
keep <- function(object, name) saveRDS(object, paste0(name, ".rds"), compress = "xz")
stopifnot(has("Matrix"))

genes <- c("CD3E", "CD4", "CD8A", "MS4A1", "CD19", "CD14", "LYZ", "NKG7", "GNLY", "TP53", "ACTB", "GAPDH")
counts <- matrix((0:71 * 7) %% 11, 12, dimnames = list(genes, paste0("cell", 1:6)))
packed <- as(counts, "CsparseMatrix")
meta <- data.frame(
  type = factor(c("T", "B", "\u03b3\u03b4/T", "T", NA, "B"), levels = c("T", "unused", "B", "\u03b3\u03b4/T")),
  donor = c("a", "b", "a", "b", "b", "a"), age = c(30L, NA, 50L, 30L, 40L, 50L), cluster = as.character(1:6),
  row.names = colnames(counts)
)
# What real objects carry beside their data
code <- "function(x) { f <- function(a = 1) { a + x }; for (i in x) { print(f(i)) }; y ~ x }"
origin <- srcfilecopy("f.R", code)
origin$wd <- ""
clutter <- list(
  f = compiler::cmpfun(function(x, ...) sum(x[-1]) + 1), env = new.env(), call = quote(a + b), bytes = as.raw(1:3),
  base = .BaseNamespaceEnv, package = as.environment("package:stats"), formula = y ~ x, builtin = sum,
  long = as.pairlist(rep(list(1), 3000)), promise = (function(a) environment())(1 + 2),
  with_source = compiler::cmpfun(eval(parse(text = code, srcfile = origin, keep.source = TRUE)))
)

if (has("SeuratObject")) {
  seurat <- CreateSeuratObject(packed, meta.data = meta)
  seurat[["ADT"]] <- CreateAssayObject(packed[1:2, ] * 100)
  DefaultAssay(seurat) <- "ADT"
  Idents(seurat) <- "donor"
  seurat@misc <- clutter
  if (packageVersion("SeuratObject") < "5") {
    seurat@assays$RNA@data <- log1p(packed)
    keep(seurat, "seurat4")
  } else {
    LayerData(seurat, "data", assay = "RNA") <- log1p(packed)
    keep(seurat, "seurat5")
    seurat[["RNA"]] <- split(seurat[["RNA"]], f = seurat$donor)
    keep(seurat, "seurat5_split")
    # The second library lacks a gene, and has the others in another order.
    keep(merge(CreateSeuratObject(packed[, 1:3]), CreateSeuratObject(packed[12:2, 4:6])), "seurat5_merged")
  }
}

# What follows needs only Matrix. Slides and other experiments are made from the slots that their classes document.
s4 <- function(.class, ...) {
  object <- methods:::.defaultPrototype
  attributes(object) <- list(..., class = .class)
  asS4(object)
}
as_dframe <- function(columns, rows = NULL) s4("DFrame", listData = columns, nrows = 6L, rownames = rows)
assay <- function(values) s4("Assay", counts = values, data = values, meta.features = data.frame(row.names = rownames(values)))
seurat <- function(assays, active, ...) s4("Seurat", assays = assays, active.assay = active, meta.data = meta, ...)
experiment <- function(class, values, ...) {
  assays <- s4("SimpleAssays", data = s4("SimpleList", listData = list(counts = values)))
  s4(class, assays = assays, colData = as_dframe(c(meta, list(sample_id = rep(c("a", "b"), each = 3))), rownames(meta)), ...)
}
layered <- function(layers) {
  member <- function(side) sapply(layers, function(layer) dimnames(counts)[[side]] %in% dimnames(layer)[[side]])
  s4(
    "Assay5", layers = layers, features = `rownames<-`(member(1), genes), cells = `rownames<-`(member(2), colnames(counts)),
    meta.data = data.frame(row.names = 1:12)
  )
}
# Spot i is at x = 10 i and y = i. The picture is 2 pixels high and 3 wide, and red only at the top right.
xy <- cbind(x = 1:6 * 10, y = 1:6)
picture <- array(0, c(2, 3, 3))
picture[1, 3, 1] <- 1
factors <- structure(list(spot = 1, fiducial = 1, hires = 0.2, lowres = 0.05), class = "scalefactors")
fov <- function(class, spots, axes, ...) {
  s4(class, boundaries = list(centroids = s4("Centroids", cells = colnames(counts)[spots], coords = xy[spots, axes])), ...)
}
visium1 <- function(spots) {
  places <- data.frame(tissue = 1L, row = 0L, col = 0L, imagerow = xy[, 2], imagecol = xy[, 1], row.names = colnames(counts))
  s4("VisiumV1", coordinates = places[spots, ], image = picture, scale.factors = factors)
}
visium2 <- function(...) fov("VisiumV2", ..., image = picture, scale.factors = factors)
raster <- s4("LoadedSpatialImage", image = as.raster(picture))
slide <- function(...) seurat(list(Spatial = assay(packed), SCT = assay(packed * 2)), "SCT", images = list(...))
slides <- list(
  visium1 = slide(b = visium1(6:4), a = visium1(1:3)),
  visium2 = slide(a = visium2(1:3, 2:1), b = visium2(6:4, 1:2, coords_x_orientation = "horizontal")),
  imaged = slide(a = fov("FOV", 1:3, 1:2), zoom = fov("FOV", 1:2, 1:2), b = fov("FOV", 4:6, 1:2)),
  spatial_experiment = experiment(
    "SpatialExperiment", packed,
    int_colData = as_dframe(list(spatialCoords = `colnames<-`(xy, c("pxl_col_in_fullres", "pxl_row_in_fullres")))),
    int_metadata = list(imgData = as_dframe(list(
      sample_id = c("a", "b"), image_id = c("lowres", "lowres"), data = list(raster, raster), scaleFactor = c(0.05, 0.05)
    )))
  )
)
keep(slides, "slides")

rna <- s4("SummarizedExperimentByColumn", se = experiment("SingleCellExperiment", packed))
keep(list(
  sketched = seurat(list(Spatial.008um = assay(packed), sketch = assay(packed[, 1:2])), "sketch"),
  two_bins = seurat(list(Spatial.008um = assay(packed), Spatial.016um = assay(packed * 4), SCT = assay(packed * 2)), "SCT"),
  active_bins = seurat(list(Spatial.002um = assay(packed * 2), Spatial.008um = assay(packed)), "Spatial.008um"),
  unknown = seurat(list(GEX = assay(packed), corrected = assay(packed * 2)), "corrected"),
  antibodies = seurat(list(RNA = layered(list(`counts.Antibody Capture` = packed[1:2, ] * 9, `counts.Gene Expression` = packed))), "RNA"),
  two_layers = seurat(list(RNA = layered(list(counts.soupx = packed * 2, counts.raw = packed))), "RNA"),
  converted = experiment(
    "SingleCellExperiment", packed * 2,
    int_metadata = list(mainExpName = "SCT"), int_colData = as_dframe(list(altExps = as_dframe(list(RNA = rna))))
  )
), "candidates")

with_column <- function(name, values) `[[<-`(as.data.frame(counts), name, value = values)
# bit64 keeps an integer's bits in a double.
integer64 <- function(x) structure(readBin(writeBin(as.integer(rbind(x, 0)), raw(), endian = "little"), "double", length(x), endian = "little"), class = "integer64")
nested <- as.data.frame(counts[, 1:4])
nested$more <- counts[, 5:6]
saveRDS(list(
  integer64 = with_column("cell2", integer64(counts[, 2])), text = with_column("cell2", as.character(counts[, 2])),
  factor = with_column("cell2", factor(counts[, 2])), list = with_column("cell2", as.list(counts[, 2])),
  scaled = with_column("cell2", counts[, 2, drop = FALSE]), nested = nested,
  characters = as.matrix(data.frame(gene = genes, counts, row.names = NULL)),
  spoilt = with_column("cell2", c("<5", counts[-1, 2]))
), "frames.rds", compress = "xz")
keep(meta[6:1, ], "sheet")
keep(setNames(meta$donor, rownames(meta))[6:1], "labels")

if (has("SingleCellExperiment") && has("HDF5Array")) {
  assays <- list(logcounts = log1p(counts), counts = packed)
  keep(SingleCellExperiment(assays, colData = meta, metadata = clutter), "single_cell")
  ranges <- GRanges("chr1", IRanges(1:12, width = 100, names = paste0("id", 1:12)), gene_name = genes)
  assays <- list(counts = unname(counts), tpm = unname(counts) / 2)
  runs <- DataFrame(meta)
  runs$type <- Rle(runs$type)
  keep(SummarizedExperiment(assays, rowRanges = ranges, colData = runs), "summarized")
  keep(SummarizedExperiment(list(counts = writeHDF5Array(counts, with.dimnames = TRUE))), "on_disk")
  keep(ExpressionSet(counts, AnnotatedDataFrame(meta)), "expression_set")

  triplets <- as(packed, "TsparseMatrix")
  whole <- counts
  storage.mode(whole) <- "integer"
  frame <- as.data.frame(counts)
  tibble <- data.frame(symbol = factor(genes), gene_length = 1:12 * 100, counts, row.names = NULL)[12:1, ]
  edger <- list(counts = counts, samples = meta)
  entrez <- data.frame(counts, row.names = c(916L, 920L, 925L, 931L, 930L, 929L, 4069L, 4818L, 10578L, 7157L, 60L, 2597L))
  nameless <- unname(counts)
  save(counts, packed, triplets, whole, frame, tibble, edger, entrez, nameless, clutter, file = "workspace.RData")
}
