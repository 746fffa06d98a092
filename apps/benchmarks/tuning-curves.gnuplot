# Reads the two tables of tuning-curves, and writes an SVG to standard output.
set terminal svg size 900,340 font "sans-serif,13" background rgb "white"
set multiplot layout 1,2
set grid lc rgb "#cccccc"
set border 3
set tics nomirror
set ylabel "step time over the default's"
set style line 1 lc rgb "#777777" lw 2 pt 5 ps 0.6
set style line 2 lc rgb "#0b6bcb" lw 2 pt 7 ps 0.7

# A logarithmic axis has no 0, so it stands where 2 would.
set logscale x 2
set xlabel "measurements for each kernel"
set xtics ("0" 2, "4" 4, "8" 8, "16" 16, "32" 32, "64" 64, "160" 160)
set xrange [1.8:180]
plot "none.table" using 1:3 with linespoints ls 1 title "--guide none", \
     "model.table" using ($1 > 0 ? $1 : 2):3 with linespoints ls 2 title "--guide model"

set logscale x 10
set xlabel "seconds of tuning, for all five workloads"
set xtics (10, 30, 100, 300, 1000, 3000)
set autoscale x
plot "none.table" using 2:3 with linespoints ls 1 notitle, "model.table" using 2:3 with linespoints ls 2 notitle
unset multiplot
