# Each node of a list may have a sign of its own. A node set can be added to a partition, and not taken from it.
change() { show scontrol update PartitionName=all "$1"; sinfo -h -p all -o %N; }
change Nodes=-c1,-c2
change 'Nodes=+c[1-2],-g[1-2]'
change Nodes+=fast
change Nodes-=fast
change Nodes-=c1,g1
