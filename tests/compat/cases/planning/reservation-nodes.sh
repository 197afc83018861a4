# Each node of a list may have a sign of its own. Only nodes that exist are taken away, and not the last.
change() { refused scontrol update reservation=r "$1"; scontrol -o show reservation r | grep -oP ' \KNodes=\S*'; }
show scontrol create reservation=r start=now+1hour duration=10 users=root 'nodes=c[1-2]'
change 'nodes=+g[1-2],-c1'
change nodes=-g1,-g2
change nodes-=nowhere
change nodes-=c2
