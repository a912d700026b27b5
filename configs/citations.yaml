# The papers of the methods that a run can use, with BibTeX's fields. `note` says what each is cited for.
Jumper2021:
  author: Jumper, John and others
  title: Highly accurate protein structure prediction with AlphaFold
  journal: Nature
  year: 2021
  doi: 10.1038/s41586-021-03819-2
  note: AlphaFold2, and its parameters under CC BY 4.0
Evans2021:
  author: Evans, Richard and others
  title: Protein complex prediction with AlphaFold-Multimer
  journal: bioRxiv
  year: 2021
  doi: 10.1101/2021.10.04.463034
  note: AlphaFold-Multimer
Mirdita2022:
  author: Mirdita, Milot and others
  title: "ColabFold: making protein folding accessible to all"
  journal: Nature Methods
  year: 2022
  doi: 10.1038/s41592-022-01488-1
  note: ColabFold's search and databases
Steinegger2017:
  author: Steinegger, Martin and Söding, Johannes
  title: MMseqs2 enables sensitive protein sequence searching for the analysis of massive data sets
  journal: Nature Biotechnology
  year: 2017
  doi: 10.1038/nbt.3988
  note: MMseqs2
Mirdita2019:
  author: Mirdita, Milot and Steinegger, Martin and Söding, Johannes
  title: MMseqs2 desktop and local web server app for fast, interactive sequence searches
  journal: Bioinformatics
  year: 2019
  doi: 10.1093/bioinformatics/bty1057
  note: The MSA server
Mirdita2017:
  author: Mirdita, Milot and others
  title: Uniclust databases of clustered and deeply annotated protein sequences and alignments
  journal: Nucleic Acids Research
  year: 2017
  doi: 10.1093/nar/gkw1081
  note: UniRef30
Mitchell2019:
  author: Mitchell, Alex L. and others
  title: "MGnify: the microbiome analysis resource in 2020"
  journal: Nucleic Acids Research
  year: 2019
  doi: 10.1093/nar/gkz1035
  note: Environmental sequences
Eddy2011:
  author: Eddy, Sean R.
  title: Accelerated profile HMM searches
  journal: PLoS Computational Biology
  year: 2011
  doi: 10.1371/journal.pcbi.1002195
  note: HMMER
Berman2003:
  author: Berman, Helen and Henrick, Kim and Nakamura, Haruki
  title: Announcing the worldwide Protein Data Bank
  journal: Nature Structural Biology
  year: 2003
  doi: 10.1038/nsb1203-980
  note: Templates
Mirabello2024:
  author: Mirabello, Claudio and others
  title: Unmasking AlphaFold to integrate experiments and predictions in multimeric complexes
  journal: Nature Communications
  year: 2024
  doi: 10.1038/s41467-024-52951-w
  note: A template for the whole complex
Dunbrack2025:
  author: Dunbrack, Roland L.
  title: "Rēs ipSAE loquunt: what's wrong with AlphaFold's ipTM score and how to fix it"
  journal: bioRxiv
  year: 2025
  doi: 10.1101/2025.02.10.637595
  note: ipSAE
Varga2025:
  author: Varga, Julia K. and Ovchinnikov, Sergey and Schueler-Furman, Ora
  title: "actifpTM: a refined confidence metric of AlphaFold2 predictions involving flexible regions"
  journal: Bioinformatics
  year: 2025
  doi: 10.1093/bioinformatics/btaf107
  note: actifpTM
Basu2016:
  author: Basu, Sankar and Wallner, Björn
  title: "DockQ: a quality measure for protein-protein docking models"
  journal: PLoS ONE
  year: 2016
  doi: 10.1371/journal.pone.0161879
  note: DockQ
Eastman2017:
  author: Eastman, Peter and others
  title: "OpenMM 7: rapid development of high performance algorithms for molecular dynamics"
  journal: PLoS Computational Biology
  year: 2017
  doi: 10.1371/journal.pcbi.1005659
  note: Relaxation
