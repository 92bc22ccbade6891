title: MODIS MAIAC optical depth
files: [MCD19A2, MAIAC]
variables: [Optical_Depth_055]
scale: 0.001
fill: [-28672]
citation: Lyapustin and Wang, MCD19A2, NASA LP DAAC, doi:10.5067/MODIS/MCD19A2.061
fetch: {service: manual, server: "https://earthengine.google.com"}
