# A sign among the flags holds until the next. Signed users change the list, whether it admits or bars.
change() { refused scontrol update reservation=r "$2"; scontrol -o show reservation r | grep -oP " \K$1=\S*"; }
show scontrol create reservation=r start=now+1hour duration=10 users=root,user1,user2 nodes=c1 flags=maint,-daily
for flags in +=daily,flex =-maint,daily =magnetic,maint,-flex =daily,-magnetic,maint =-daily,+weekly,flex -=weekly,flex; do
    change Flags "flags$flags"
done
for users in =-user1 =-user1 =+user1,-user2 =-user1,-root -=user3; do change Users "users$users"; done
scontrol delete reservation=r
show scontrol create reservation=r start=now+1hour duration=10 users=-user1 nodes=c1
for users in =-user2 -=user3 +=user1 =+user2 +=user4 =root; do change Users "users$users"; done
